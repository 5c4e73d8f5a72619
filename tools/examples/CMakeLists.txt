# It sees nothing of Tessera but what an installed copy has.
add_executable(online_training online_training.cc)
target_link_libraries(online_training PRIVATE Tessera::tessera tessera_options)
