channel_guest_sources = files('caller.c', 'fullness.c', 'mux.c', 'opening.c', 'process_table.c', 'record.c', 'request.c')
channel = declare_dependency(
  link_with: static_library('channel', 'dial.c', 'grant.c', 'host_protocol.c', 'loan.c', 'message.c', 'petition.c', 'question.c', channel_guest_sources, dependencies: policy),
  dependencies: policy,
)
