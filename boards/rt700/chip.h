// What the runner needs of the chip itself. It goes by registers, and needs no SDK.
#pragma once

namespace hil::port {

// Whether this release of the SDK, such as "24.12.00", can start this chip's silicon revision.
bool sdk_knows_silicon(const char* sdk_version);

// Lines for facts(): the silicon revision, who started the image, and why it is unfit, if it is.
const char* chip_facts(const char* sdk_version);

}  // namespace hil::port
