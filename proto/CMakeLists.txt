set(generated ${PROJECT_BINARY_DIR}/generated)
set(schemas shardwire/checkpoint.proto shardwire/scheduler_state.proto shardwire/survey.proto
            shardwire/table.proto shardwire/wire.proto)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
list(TRANSFORM schemas PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/include/)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/include --cpp_out ${generated} ${schemas}
  DEPENDS ${schemas})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)

shardwire_layer(proto failure.cpp status.cpp ${sources})
target_include_directories(shardwire_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(shardwire_proto PRIVATE protobuf::libprotobuf)
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardwire)
