foreach name : ['copy_in', 'git_bounds', 'hazards', 'names', 'sync', 'upper', 'write_back']
  unit_tests += {
    'workspace-' + name.replace('_', '-'): {
      'sources': files('test_@0@.c'.format(name), 'rig.c'),
      'dependencies': [workspace, dependency('zlib')],
    },
  }
endforeach
