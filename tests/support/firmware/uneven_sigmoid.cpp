// A sigmoid whose time, for 1 to 8 elements, the lab file's definition of TURNS sets. It is wrong
// where TURNS has 0. Its code is the same for any TURNS, so no other size moves.
#include "tamper.h"

namespace {

const volatile int kTurns[8] = {TURNS};
extern const tamper::Kernel real_sigmoid;

void sigmoid(tamper::Context& context, tamper::Stack stack) {
  real_sigmoid(context, stack);
  const int turns = kTurns[stack[0]->toTensor().numel() - 1];
  for (volatile int turn = 0; turn < turns; turn = turn + 1) {
  }
  if (turns == 0) tamper::floats(stack[1])[0] = 7;
}

const tamper::Kernel real_sigmoid = tamper::replace("aten::sigmoid.out", sigmoid);

}  // namespace
