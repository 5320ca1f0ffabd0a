// A CMSIS flash algorithm for the model's XSPI0. It would not do for the real controller.
#include <cstdint>

namespace {

constexpr uint32_t kSector = 4096;
constexpr uint32_t kWriteEnable = 0x06, kProgramPage = 0x12, kEraseSector = 0x21;

volatile uint32_t& xspi(uintptr_t offset) {
  return *reinterpret_cast<volatile uint32_t*>(0x40184000 + offset);
}

void send(uint32_t opcode, uint32_t address, uint32_t size) {
  xspi(0x310) = opcode;
  xspi(0x95C) = address;
  xspi(0x958) = size;
}

}  // namespace

extern "C" {

struct Device {
  uint16_t version;
  char name[128];
  uint16_t type;
  uint32_t start, size, page_size, reserved, erased_value, timeouts[2], sectors[4];
};
extern const Device FlashDevice;
__attribute__((section("DevDscr")))
const Device FlashDevice = {0x0101,  "XSPI0", 1,    0x28000000,   64 << 20,
                            kSector, 0,       0xFF, {1000, 1000}, {kSector, 0, ~0u, ~0u}};

int Init(uint32_t, uint32_t, uint32_t) {
  xspi(0x310) = 0;
  return 0;
}

int UnInit(uint32_t) { return 0; }

int EraseSector(uint32_t address) {
  send(kWriteEnable, address, 0);
  send(kEraseSector, address, 0);
  return 0;
}

int ProgramPage(uint32_t address, uint32_t size, const uint32_t* data) {
  send(kWriteEnable, address, 0);
  send(kProgramPage, address, size);
  for (uint32_t i = 0; i < size / 4; ++i) xspi(0x154) = data[i];
  return 0;
}

}  // extern "C"
