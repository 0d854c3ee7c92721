# Sets VARIABLE to the files that match the patterns, in subfolders too.
function(shardwire_sources variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Declares the current folder as the library shardwire::NAME. Headers under its include/ are
# installed. The others are included by their path from the root, and only inside the project.
function(shardwire_layer name)
  set(target shardwire_${name})
  add_library(${target} STATIC ${ARGN})
  add_library(shardwire::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  install(TARGETS ${target} EXPORT shardwire)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(${target} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()
