# CMake looks beside every folder on the PATH before it looks in the system's. An active conda
# environment would then supply its own fmt and protoc, which do not match the system's spdlog and
# Protobuf. So the order here is: CMAKE_PREFIX_PATH, the compiler's prefix, the system, the PATH.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
block(PROPAGATE CMAKE_SYSTEM_PREFIX_PATH)
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_bin)
  cmake_path(GET compiler_bin PARENT_PATH compiler_prefix)
  if(NOT compiler_prefix IN_LIST CMAKE_SYSTEM_PREFIX_PATH)
    list(PREPEND CMAKE_SYSTEM_PREFIX_PATH ${compiler_prefix})
  endif()

  cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST path_prefixes)
  list(TRANSFORM path_prefixes REPLACE "/s?bin/?$" "")
  list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${path_prefixes})
endblock()
