file(GLOB types CONFIGURE_DEPENDS types/*.cc)
target_sources(tessera_features PRIVATE ${types}
  categories.cc
  cell.cc
  derived_numbers.cc
  example_encoder.cc
  feature_encoder.cc
  feature_type.cc
  integer_codes.cc
  ip_address.cc
  ip_ranges.cc
  list_text.cc
  number_clues.cc
  number_marks.cc
  short_hashes.cc
  short_numbers.cc
  spelling.cc
  statistics.cc
  time_text.cc
  type_guess.cc
  vocabulary.cc
  words.cc)
