// Bounded little-endian reading and writing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace hil {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values cross the link as they lie");

struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;
};

inline Bytes text_bytes(const char* text) {
  return {reinterpret_cast<const uint8_t*>(text), std::strlen(text)};
}

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// The bytes of a span.
template <typename Span>
Bytes bytes_in(Span span) {
  return {span.data(), span.size()};
}

inline bool is_filled(Bytes bytes, uint8_t byte) {
  return std::all_of(bytes.data, bytes.data + bytes.size, [=](uint8_t b) { return b == byte; });
}

// Reading past the end gives zeros and clears ok().
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  Bytes take(size_t size) {
    if (size > rest_.size) {
      ok_ = false;
      return {};
    }
    const Bytes taken{rest_.data, size};
    rest_ = {rest_.data + size, rest_.size - size};
    return taken;
  }

  template <typename T>
  T get() {
    T value{};
    const Bytes bytes = take(sizeof value);
    if (bytes.size != 0) std::memcpy(&value, bytes.data, sizeof value);
    return value;
  }

  // A count of 16 bits, then that many items.
  Bytes take_list(size_t item_size) { return take(get<uint16_t>() * item_size); }

  bool at_end() const { return rest_.size == 0; }
  Bytes rest() { return take(rest_.size); }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

// Writing past the end writes nothing and clears ok().
class Writer {
 public:
  constexpr Writer(uint8_t* data, size_t capacity) : data_(data), capacity_(capacity) {}

  void append(Bytes bytes) {
    if (bytes.size > room()) {
      ok_ = false;
    } else if (bytes.size != 0) {
      std::memcpy(data_ + size_, bytes.data, bytes.size);
      size_ += bytes.size;
    }
  }

  template <typename T>
  void put(T value) {
    append(bytes_of(value));
  }

  void clear() {
    size_ = 0;
    ok_ = true;
  }

  Bytes written() const { return {data_, size_}; }
  size_t room() const { return capacity_ - size_; }
  bool ok() const { return ok_; }

 private:
  uint8_t* data_;
  size_t capacity_;
  size_t size_ = 0;
  bool ok_ = true;
};

}  // namespace hil
