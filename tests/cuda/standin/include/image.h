// What passes for a cubin or PTX: a header, and then a shared library for the host.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace standin {

inline std::string digest(std::string_view bytes) {
  char text[33];
  std::uint64_t fnv = 0xcbf29ce484222325;
  for (unsigned char byte : bytes) fnv = (fnv ^ byte) * 0x100000001b3;
  std::snprintf(text, sizeof text, "%016lx%016zx", fnv, std::hash<std::string_view>{}(bytes));
  return text;
}

struct Image {
  bool is_ptx = false;
  int architecture = 0;
  std::string library;

  // PTX is text, and so is spelled with two letters for each byte.
  std::string pack() const {
    std::string packed = std::string(is_ptx ? kPtx : kCubin) + STANDIN_BUILD " " +
                         std::to_string(architecture) + " " + std::to_string(library.size()) + " " +
                         digest(library) + "\n";
    if (!is_ptx) return packed + library;
    for (unsigned char byte : library) packed += {char('a' + byte / 16), char('a' + byte % 16)};
    return packed;
  }

  // Trusts the length in the header, as the driver must: cuModuleLoadData is given none.
  static std::optional<Image> unpack(const char* packed) {
    Image image;
    image.is_ptx = packed[0] == kPtx[0];
    const std::string start = std::string(image.is_ptx ? kPtx : kCubin) + STANDIN_BUILD " ";
    if (std::strncmp(packed, start.c_str(), start.size()) != 0) return {};
    const char* end = std::strchr(packed, '\n');
    if (!end) return {};
    const std::string fields(packed + start.size(), end++);
    std::size_t size;
    char expected[33];
    if (std::sscanf(fields.c_str(), "%d %zu %32s", &image.architecture, &size, expected) != 3) {
      return {};
    }
    if (image.is_ptx) {
      for (; end[0] && end[1]; end += 2) image.library += char((end[0] - 'a') * 16 + end[1] - 'a');
    } else {
      image.library.assign(end, size);
    }
    if (digest(image.library) != expected) return {};
    return image;
  }

 private:
  static constexpr const char* kCubin = "\177ELF emulated ";
  static constexpr const char* kPtx = "// emulated ";
};

}  // namespace standin
