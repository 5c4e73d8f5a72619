set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(schemas job checkpoint tensorboard)
list(TRANSFORM schemas REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.proto" OUTPUT_VARIABLE inputs)
list(TRANSFORM schemas REPLACE ".+" "${generated}/proto/\\0.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM schemas REPLACE ".+" "${generated}/proto/\\0.pb.h" OUTPUT_VARIABLE headers)
add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${inputs}
  DEPENDS ${inputs} VERBATIM)

add_library(tessera_proto STATIC ${sources})
target_include_directories(tessera_proto SYSTEM PUBLIC ${generated})
target_link_libraries(tessera_proto PUBLIC protobuf::libprotobuf PRIVATE tessera_options)
