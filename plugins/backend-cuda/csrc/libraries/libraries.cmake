target_sources(_native PRIVATE csrc/libraries/bindings.cpp)
