# Each folder adds to these two, as {'name': {'sources': files(...), 'dependencies': [...]}}.
unit_tests = {}
fuzz_targets = {}
foreach area : [
  'base', 'policy', 'prover', 'channel', 'workspace', 'transfer', 'dockerfile', 'guest', 'gateway', 'driver', 'warden',
  'doctor', 'image', 'vault', 'api', 'e2b', 'cluster', 'cli', 'advice', 'audit', 'watch', 'chain', 'alerts', 'objects',
  'verify',
]
  subdir('unit' / area)
  subdir('fuzz' / area)
endforeach

subdir('unit/store')
subdir('property')
subdir('firecracker')

cmocka = dependency('cmocka')
foreach name, parts : unit_tests
  program = executable(
    'test-' + name,
    parts['sources'],
    dependencies: parts['dependencies'] + [cmocka],
    include_directories: 'unit',
  )
  # The timeout only ends a hang. A test that syncs waits for whatever else is writing to that disk.
  # Meson is not told that it is TAP, since it takes cmocka's way of skipping for a failure.
  test(name, program, env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 900)
endforeach

if get_option('fuzz')
  foreach name, parts : fuzz_targets
    executable(
      'fuzz-' + name,
      parts['sources'],
      dependencies: parts['dependencies'],
      include_directories: 'fuzz',
      link_args: '-fsanitize=fuzzer',
    )
  endforeach
endif
