// A program as NVRTC's caller describes it, and the two compilers that it may be given to.
#pragma once

#include <nvrtc.h>

#include <map>
#include <string>
#include <vector>

namespace standin {

struct Source {
  std::string name, text;
  std::map<std::string, std::string> headers;
  std::vector<std::string> expressions;
};

struct Options {
  int architecture = 75;
  bool virtual_architecture = true;
  bool fused_multiply_add = true;
  std::string standard = "c++17";
  std::vector<std::string> preprocessor;
  std::vector<std::string> as_given;
};

// Thrown with the program's log.
struct Rejection {
  nvrtcResult result;
  std::string log;
};

std::string lowered_name(const std::string& expression);

// Returns a shared library for the host.
std::string compile_for_host(const Source& source, const Options& options);

// Only checks that NVIDIA's NVRTC, which is in `folder`, accepts the program.
void compile_for_device(const Source& source, const Options& options, const std::string& folder);

}  // namespace standin
