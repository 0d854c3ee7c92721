set(generated ${PROJECT_BINARY_DIR}/generated)
set(schemas proto/table.proto proto/wire.proto)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
list(TRANSFORM schemas PREPEND ${PROJECT_SOURCE_DIR}/)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} ${schemas}
  DEPENDS ${schemas})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)

shardwire_layer(proto failure.cpp status.cpp ${sources})
target_include_directories(shardwire_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(shardwire_proto PRIVATE protobuf::libprotobuf)
