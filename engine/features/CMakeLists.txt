file(GLOB types CONFIGURE_DEPENDS types/*.cc)
target_sources(tessera_features PRIVATE ${types}
  categories.cc
  cell.cc
  example_encoder.cc
  feature_encoder.cc
  feature_type.cc
  integer_codes.cc
  ip_address.cc
  ip_ranges.cc
  short_numbers.cc
  statistics.cc
  type_guess.cc
  vocabulary.cc)
