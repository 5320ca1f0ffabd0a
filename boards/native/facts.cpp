#include "port.h"

const char* hil::port::facts() { return ""; }
