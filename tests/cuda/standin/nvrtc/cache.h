// Results kept on disk under a digest of all that they depend on.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>

#include "image.h"
#include "program.h"

namespace standin {

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

inline std::string identity(const Source& source, const Options& options) {
  std::string all = source.name + '\0' + source.text + '\0';
  for (const auto& [name, text] : source.headers) all += name + '\0' + text + '\0';
  for (const std::string& expression : source.expressions) all += expression + '\0';
  for (const std::string& option : options.as_given) all += option + '\0';
  return all;
}

// `make` must not return an empty string.
inline std::string cached(const std::string& key, const std::function<std::string()>& make) {
  const std::string path = STANDIN_FOLDER "/kernels/" + digest(key);
  if (std::string found = read_file(path); !found.empty()) return found;
  const std::string made = make(), partial = path + "." + std::to_string(gettid());
  write_file(partial, made);
  std::filesystem::rename(partial, path);
  return made;
}

}  // namespace standin
