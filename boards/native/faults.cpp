#include "faults.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <sys/resource.h>
#include <ucontext.h>

#include <cstdio>
#include <initializer_list>

#include "fault.h"
#include "log.h"

namespace hil {
namespace {

uintptr_t stack_top = 0;
uintptr_t stack_size = 0;

Fault::Cause cause_of(int number, uintptr_t address) {
  constexpr uintptr_t kGuardGap = 1 << 20;
  if (number == SIGUSR1) return Fault::Cause::kHalted;
  if (number == SIGABRT) return Fault::Cause::kAbort;
  const bool on_stack = address < stack_top && stack_top - address < stack_size + kGuardGap;
  return number == SIGSEGV && on_stack ? Fault::Cause::kStackOverflow : Fault::Cause::kException;
}

struct Position {
  uintptr_t pc, sp;
  // Known only after a call through a null pointer, which backtrace() cannot follow.
  uintptr_t caller;
};

Position position_of([[maybe_unused]] const mcontext_t& machine) {
#if defined(__x86_64__)
  const uintptr_t pc = machine.gregs[REG_RIP], sp = machine.gregs[REG_RSP];
  return {pc, sp, pc == 0 ? *reinterpret_cast<const uintptr_t*>(sp) : 0};
#elif defined(__aarch64__)
  return {machine.pc, machine.sp, machine.pc == 0 ? machine.regs[30] : 0};
#else
  return {};
#endif
}

void on_signal(int number, siginfo_t* details, void* context) {
  const Position at = position_of(static_cast<ucontext_t*>(context)->uc_mcontext);
  const bool has_address = number != SIGUSR1 && number != SIGABRT;
  const auto address = has_address ? reinterpret_cast<uintptr_t>(details->si_addr) : 0;
  Fault fault{};
  fault.cause = cause_of(number, address);
  std::snprintf(fault.registers, sizeof fault.registers, "PC=%zx\nSP=%zx\nSIGNAL=%x\nADDRESS=%zx\n",
                at.pc, at.sp, number, address);
  if (at.caller != 0) fault.add_to_trace(at.caller - 1);
  void* frames[18];
  const int depth = backtrace(frames, sizeof frames / sizeof *frames);
  // The first two are this handler and the signal's trampoline; after the third, return addresses.
  for (int i = 2; i < depth; ++i) {
    fault.add_to_trace(reinterpret_cast<uintptr_t>(frames[i]) - (i > 2 ? 1 : 0));
    // Only this process knows where its shared libraries lie.
    Dl_info symbol{};
    if (dladdr(frames[i], &symbol) != 0 && symbol.dli_sname != nullptr) {
      log::print("called from %s\n", symbol.dli_sname);
    }
  }
  report_fault(fault);
}

}  // namespace

void catch_faults() {
  stack_top = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  stack_size = limit.rlim_cur == RLIM_INFINITY ? 0 : limit.rlim_cur;

  void* unused[1];
  backtrace(unused, 1);  // Its first call loads a library, which a signal handler must not.

  static char handler_stack[1 << 17];
  const stack_t stack{handler_stack, 0, sizeof handler_stack};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, SIGUSR1}) {
    sigaction(number, &action, nullptr);
  }
}

}  // namespace hil
