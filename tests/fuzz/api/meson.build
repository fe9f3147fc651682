fuzz_targets += {
  'api-target': {'sources': files('fuzz_target.c'), 'dependencies': [api]},
  'server-settings': {'sources': files('fuzz_settings.c') + settings_sources, 'dependencies': [json, policy]},
}
fuzz_targets += {'webhook-url': {'sources': files('fuzz_webhook_url.c'), 'dependencies': [api]}}
fuzz_targets += {'build-log': {'sources': files('fuzz_build_log.c'), 'dependencies': [api]}}
