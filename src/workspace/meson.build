# Only its header is used, inlined.
xxhash = dependency('libxxhash', version: '>=0.8').partial_dependency(compile_args: true, includes: true)

# What both sides share, and the guest's half. It links nothing but libc and base.
workspace_guest_sources = files(
  'agreement.c',
  'content.c',
  'digest.c',
  'focus.c',
  'git_index.c',
  'git_layout.c',
  'guest_aside.c',
  'guest_commands.c',
  'guest_put.c',
  'guest_receive.c',
  'guest_scan.c',
  'guest_upper.c',
  'guest_watch.c',
  'manifest.c',
  'path.c',
  'patterns.c',
  'scope.c',
  'stream.c',
  'tree.c',
  'watcher.c',
)
workspace_guest = declare_dependency(
  link_with: static_library('workspace-guest', workspace_guest_sources, dependencies: [base, xxhash]),
  dependencies: base,
)

workspace_sources = files(
  'apply.c',
  'baseline.c',
  'change.c',
  'copy_in.c',
  'dialogue.c',
  'export.c',
  'fetch.c',
  'git.c',
  'git_checkout.c',
  'git_history.c',
  'git_listing.c',
  'git_meaning.c',
  'git_pack.c',
  'git_scrub.c',
  'git_tracking.c',
  'git_unpack.c',
  'guards.c',
  'guest_call.c',
  'hazards.c',
  'ignore_pins.c',
  'last_copy.c',
  'layer_record.c',
  'notes.c',
  'plan.c',
  'push.c',
  'review.c',
  'secrets.c',
  'selection.c',
  'stage.c',
  'watch_report.c',
)
zlib_headers = dependency('zlib').partial_dependency(compile_args: true, includes: true)
workspace_needs = [workspace_guest, jail, threads, zlib_headers]
workspace = declare_dependency(
  link_with: static_library('workspace', workspace_sources, dependencies: workspace_needs),
  dependencies: workspace_needs,
)
