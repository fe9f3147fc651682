fuzz_targets += {
  'e2b-listing-filter': {'sources': files('fuzz_listing_filter.c'), 'dependencies': [e2b]},
  'e2b-process': {'sources': files('fuzz_process.c'), 'dependencies': [e2b]},
  'e2b-upload': {'sources': files('fuzz_upload.c'), 'dependencies': [e2b]},
  'e2b-destination': {'sources': files('fuzz_destination.c'), 'dependencies': [e2b]},
  'e2b-recipe': {'sources': files('fuzz_recipe.c'), 'dependencies': [e2b]},
  'e2b-signature': {'sources': files('fuzz_signature.c'), 'dependencies': [e2b]},
}
fuzz_targets += {'e2b-network': {'sources': files('fuzz_network.c'), 'dependencies': [e2b]}}
