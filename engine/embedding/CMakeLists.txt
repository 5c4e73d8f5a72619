target_sources(tessera_embedding PRIVATE
  routing/key_router.cc
  routing/local_lookup.cc
  routing/placement.cc
  routing/request_inbox.cc
  routing/requests.cc
  routing/sharded_lookup.cc
  tables/embedding_tables.cc
  tables/exact_translator.cc
  tables/input_layout.cc
  tables/key_map.cc
  tables/recent_keys.cc
  tiers/cache_shape.cc
  tiers/row_cache.cc
  tiers/saved_rows.cc
  tiers/slot_pool.cc
  tiers/spill_log.cc)
