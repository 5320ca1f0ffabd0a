#include "pools.h"

#include "config.h"

// On a microcontroller the linker script places the pools, and start-up does not clear them.
#ifdef __linux__
#define HIL_POOL alignas(64)
#else
#define HIL_POOL alignas(64) __attribute__((section(".hil_pools,\"aw\",%nobits@")))
#endif

namespace hil {
namespace {

HIL_POOL uint8_t program[config::kProgramPoolBytes];
HIL_POOL uint8_t input[config::kInputPoolBytes];
HIL_POOL uint8_t planned[config::kPlannedPoolBytes];
HIL_POOL uint8_t method[config::kMethodPoolBytes];
HIL_POOL uint8_t temp[config::kTempPoolBytes];

constexpr Pool kPools[kPoolCount] = {
    {program, sizeof program}, {input, sizeof input}, {planned, sizeof planned},
    {method, sizeof method},   {temp, sizeof temp},
};

}  // namespace

Pool pool(PoolId id) { return kPools[static_cast<size_t>(id)]; }

}  // namespace hil
