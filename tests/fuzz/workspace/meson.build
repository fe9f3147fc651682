foreach name : ['dialogue', 'formats', 'names', 'pack', 'sync']
  fuzz_targets += {'workspace-' + name: {'sources': files(name + '.c'), 'dependencies': [workspace]}}
endforeach
