// ExecuTorch logs with %zu. A newlib built without C99 formats, as Debian's is, prints "zu" and
// then takes each later argument for the wrong one, so that a %s reads from a wild pointer.
#include <cstdarg>
#include <cstddef>
#include <cstring>

static_assert(sizeof(size_t) == sizeof(unsigned) && sizeof(ptrdiff_t) == sizeof(int));

extern "C" int __real_vsnprintf(char* text, size_t size, const char* format, va_list arguments);

extern "C" int __wrap_vsnprintf(char* text, size_t size, const char* format, va_list arguments) {
  char plain[384];
  if (std::strlen(format) >= sizeof plain) return __real_vsnprintf(text, size, format, arguments);
  char* end = plain;
  for (bool in_conversion = false; *format != '\0'; ++format) {
    if (in_conversion && (*format == 'z' || *format == 't')) continue;
    *end++ = *format;
    const bool is_modifier = std::strchr("0123456789.*-+ #", *format) != nullptr;
    in_conversion = in_conversion ? is_modifier : *format == '%';
  }
  *end = '\0';
  return __real_vsnprintf(text, size, plain, arguments);
}
