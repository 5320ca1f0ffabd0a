// The handlers of requests.
#pragma once

#include "bytes.h"
#include "pools.h"
#include "protocol.h"

namespace hil {

Status handle(Kind kind, Reader& request, Writer& reply);

// The rate that the last request asked for, once; 0 if none. It applies after the reply has left.
uint32_t take_requested_baud();

// Of the image, as the host computes it from the file it flashed.
uint64_t image_digest();

inline Bytes pool_bytes(PoolId id) { return {pool(id).data, pool(id).size}; }

// Reads a length and a digest, and gives those bytes if `place` starts with them.
bool take_held(Reader& request, Bytes place, Bytes& held, uint64_t& held_digest);

// What needs ExecuTorch: executor/ has it, and no_runtime.cpp is the image without.
namespace runtime {

extern const bool kPresent;
Status handle(Kind kind, Reader& request, Writer& reply);
// Called before the pool changes under a loaded program.
void invalidate(PoolId id);

}  // namespace runtime
}  // namespace hil
