foreach name : ['dns', 'fields', 'hello', 'http', 'names', 'proposal', 'scrubber', 'swap']
  fuzz_targets += {'gateway-' + name: {'sources': files(name + '.c'), 'dependencies': [egress]}}
endforeach
foreach name : ['guarded', 'traffic']
  fuzz_targets += {
    'gateway-' + name: {'sources': files(name + '.c', 'world.c'), 'dependencies': [egress, dependency('zlib')]},
  }
endforeach
fuzz_targets += {'gateway-http2': fuzz_targets['gateway-traffic']}
