seccomp_programs = custom_target(
  output: 'seccomp_programs.h',
  command: executable(
    'seccomp-compile',
    'seccomp_compile.c',
    dependencies: [tree, dependency('libseccomp')],
    implicit_include_directories: false,
  ),
  capture: true,
)

# What a VM's guest also does for itself.
jail_guest_sources = files(
  'caller.c',
  'capabilities.c',
  'devices.c',
  'landlock.c',
  'mount.c',
  'netlink.c',
  'network.c',
  'seccomp.c',
  'socket_table.c',
  'volume.c',
)
jail_sources = files('cgroup.c', 'delegation.c', 'idmap.c', 'jail.c', 'resources.c') + jail_guest_sources
jail = declare_dependency(
  link_with: static_library('jail', jail_sources, seccomp_programs, dependencies: base),
  dependencies: base,
)
