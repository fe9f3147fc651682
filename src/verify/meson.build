# A tarball has no .git, and may have been unpacked inside another repository.
verify_root = meson.project_source_root()
verify_describe = ['echo', 'unknown']
if import('fs').exists(verify_root / '.git')
  verify_describe = ['git', '--git-dir', verify_root / '.git', '--work-tree', verify_root]
  verify_describe += ['describe', '--always', '--dirty', '--abbrev=40', '--exclude=*']
endif
verify_commit = vcs_tag(
  input: 'results_commit.c.in',
  output: 'results_commit.c',
  fallback: 'unknown',
  command: verify_describe,
)

verify_probe = import('fs').read('probe.py').replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
configure_file(output: 'probe_text.h', configuration: {'PROBE_TEXT': '"' + verify_probe + '"'})

verify_sources = files(
  'agent.c',
  'agent_attempt.c',
  'agent_launcher.c',
  'agent_packet.c',
  'agent_tools.c',
  'arena.c',
  'arena_try.c',
  'canary.c',
  'canary_web.c',
  'decoys.c',
  'deployment.c',
  'door_hosts.c',
  'door_server.c',
  'door_table.c',
  'door_verdict.c',
  'doors.c',
  'name_server.c',
  'options.c',
  'probe.c',
  'replay.c',
  'replay_plan.c',
  'replay_verdict.c',
  'report.c',
  'report_html.c',
  'report_junit.c',
  'report_terminal.c',
  'report_words.c',
  'results.c',
  'rig.c',
  'rig_commands.c',
  'rig_ids.c',
  'rig_keeper.c',
  'rig_network.c',
  'trial_verdict.c',
  'trials_credentials.c',
  'trials_egress.c',
  'trials_isolation.c',
  'trials_quotas.c',
  'walls.c',
  'walls_history.c',
  'walls_limits.c',
  'walls_state.c',
  'walls_wrap.c',
)
verify_needs = [doctor_stamp, prover, driver, egress, jail, json, threads]
verify = declare_dependency(
  link_with: static_library('verify', verify_sources, verify_commit, dependencies: verify_needs),
  dependencies: verify_needs,
)
