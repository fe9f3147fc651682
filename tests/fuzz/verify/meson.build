foreach name : ['plan', 'report']
  fuzz_targets += {'verify-' + name: {'sources': files(name + '.c'), 'dependencies': [verify]}}
endforeach
