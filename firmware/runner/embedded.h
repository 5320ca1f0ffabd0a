#pragma once

#include "bytes.h"

namespace hil {

// Empty unless the image was built with a program.
Bytes embedded_program();

}  // namespace hil
