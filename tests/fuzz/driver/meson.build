foreach name : ['firecracker_answer', 'qmp_answer', 'saved_manifest', 'tree_archive', 'vm_version']
  fuzz_targets += {name: {'sources': files(name + '.c'), 'dependencies': [driver]}}
endforeach
