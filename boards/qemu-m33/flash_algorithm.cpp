// A CMSIS flash algorithm that treats a piece of RAM as NOR flash: erasing sets bits, and
// programming can only clear them. pyOCD loads and calls it as it would a vendor's.
#include <cstdint>

namespace {

constexpr uint32_t kStart = 0x80000000;
constexpr uint32_t kSize = 7 << 20;
constexpr uint32_t kSectorSize = 32 << 10;
constexpr uint32_t kPageSize = kSectorSize;

struct Device {
  uint16_t version;
  char name[128];
  uint16_t type;
  uint32_t start, size, page_size, reserved;
  uint8_t erased_value;
  uint32_t program_timeout_ms, erase_timeout_ms;
  struct {
    uint32_t size, offset;
  } sectors[2];
};

bool outside(uint32_t address, uint32_t size) {
  return address < kStart || size > kSize || address - kStart > kSize - size;
}

}  // namespace

extern "C" {

extern const Device FlashDevice;
__attribute__((section("DevDscr")))
const Device FlashDevice = {0x0101,
                            "Emulated NOR",
                            1,
                            kStart,
                            kSize,
                            kPageSize,
                            0,
                            0xFF,
                            1000,
                            1000,
                            {{kSectorSize, 0}, {UINT32_MAX, UINT32_MAX}}};

int Init(uint32_t, uint32_t, uint32_t) { return 0; }

int UnInit(uint32_t) { return 0; }

int EraseSector(uint32_t address) {
  if (outside(address, kSectorSize) || address % kSectorSize != 0) return 1;
  auto* flash = reinterpret_cast<uint32_t*>(address);
  for (uint32_t i = 0; i < kSectorSize / 4; ++i) flash[i] = UINT32_MAX;
  return 0;
}

int ProgramPage(uint32_t address, uint32_t size, const uint32_t* data) {
  if (outside(address, size)) return 1;
  auto* flash = reinterpret_cast<uint32_t*>(address);
  for (uint32_t i = 0; i < (size + 3) / 4; ++i) flash[i] &= data[i];
  return 0;
}

}  // extern "C"
