project(
  'cordon',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true', 'b_lundef=false'],
)

compiler = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'
libexec = get_option('libexecdir') / 'cordon'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DCORDON_VERSION="@0@"'.format(meson.project_version()),
  '-DCORDON_LIBEXEC="@0@"'.format(libexec),
  compiler.get_supported_arguments(
    '-Wconversion',
    '-Wshadow',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wstrict-prototypes',
    '-Wvla',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-fcf-protection',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')
if sanitized
  add_project_arguments('-DCORDON_SANITIZED', '-fno-sanitize-recover=all', language: 'c')
elif get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

tree = declare_dependency(include_directories: include_directories('src'))
threads = dependency('threads')
jansson = dependency('jansson')
libcrypto = dependency('libcrypto', version: '>=3.0')
libssl = dependency('libssl', version: '>=3.0')

# A folder may use only those before it. scripts/check-layers reads this list.
layers = [
  'base',
  'policy',
  'prover',
  'advice',
  'channel',
  'jail',
  'audit',
  'http',
  'workspace',
  'transfer',
  'proxy',
  'dockerfile',
  'guest',
  'gateway',
  'driver',
  'warden',
  'doctor',
  'image',
  'store',
  'vault',
  'objects',
  'core',
  'api',
  'e2b',
  'cluster',
  'ui',
  'server',
  'verify',
  'evidence',
  'cli',
  'watch',
]
subdir('web')
foreach layer : layers
  subdir('src' / layer)
endforeach

cordon_program = executable(
  'cordon',
  cli_sources,
  dependencies: [advice, channel, dockerfile, doctor_report, http, json, prover, reading, threads, tls_relay, transfer, workspace],
  install: true,
)

helpers = {'install': true, 'install_dir': libexec}
image_program = executable('cordon-image', 'src/image/helper/main.c', dependencies: image_helper, kwargs: helpers)
proxy_program = executable('cordon-proxy', 'src/proxy/main.c', dependencies: [channel, jail, proxy], kwargs: helpers)
doctor_program = executable('cordon-doctor', doctor_program_sources, dependencies: [doctor, driver], kwargs: helpers)
executable(
  'cordond',
  server_sources,
  dependencies: [cluster, e2b, ui],
  link_depends: [doctor_program, image_program, proxy_program],
  kwargs: helpers,
)
import_program = executable('cordon-import', 'src/server/importer.c', dependencies: core, kwargs: helpers)
evidence_program = executable('cordon-evidence', evidence_sources, dependencies: [chain, reading], kwargs: helpers)
executable('cordon-warden', warden_sources, dependencies: [audit, dialer, docket, launch], kwargs: helpers)
verify_program = executable('cordon-verify', 'src/verify/main.c', dependencies: verify, kwargs: helpers)
watch_program = executable('cordon-watch', watch_sources, dependencies: [channel, http, tls_relay, watch_logic], kwargs: helpers)
executable('cordon-gateway', 'src/gateway/main.c', dependencies: gateway, kwargs: helpers)

# It is static, so it compiles its own copy of what it shares, with no sanitizer or fuzzer in it.
executable(
  'cordon-guest',
  guest_sources,
  base_sources,
  channel_guest_sources,
  jail_guest_sources,
  seccomp_programs,
  dockerfile_guest_sources,
  transfer_guest_sources,
  workspace_guest_sources,
  'src/policy/address.c',
  'src/policy/implied_paths.c',
  c_args: [guest_arguments, '-fPIE', '-fno-sanitize=all'],
  link_args: ['-static-pie', '-Wl,--strip-debug'],
  dependencies: [tree, xxhash, dockerfile_guest],
  override_options: ['b_sanitize=none'],
  pie: false,
  kwargs: helpers,
)

programs_with_help = [evidence_program, import_program, verify_program, watch_program]
subdir('deploy')

if get_option('tests')
  subdir('tests')
endif
