# Each recipe becomes a string, RECIPE_NAME, so that an installed Cordon needs no other file.
recipes = configuration_data()
scripts = {}
foreach name : ['base', 'debian', 'docker', 'docker_modules', 'kernel', 'layer', 'pack', 'science']
  scripts += {name: import('fs').read('recipes' / name + '.sh')}
endforeach

# These write the files of a folder of src into the current directory.
folders = {
  'engine': [
    'container.nft',
    'load.py',
    'machine.nft',
    'network_hook.sh',
    'ready.sh',
    'runc.sh',
    'runtime.py',
    'start.sh',
    'supervisor.py',
  ],
  'interpreter': [
    '__init__.py',
    'bashrc.sh',
    'charts.py',
    'contexts.py',
    'javascript.js',
    'javascript_source.js',
    'kernel.py',
    'languages.py',
    'nursery.py',
    'python_kernel.py',
    'ready.sh',
    'request.py',
    'results.py',
    'server.py',
    'start.sh',
  ],
}
foreach folder, names : folders
  script = ''
  foreach name : names
    source = import('fs').read('..' / folder / name)
    script += 'cat >' + name + ' <<"END OF FILE"\n' + source + 'END OF FILE\n'
  endforeach
  scripts += {folder: script}
endforeach

foreach name, script : scripts
  quoted = script.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  recipes.set('RECIPE_' + name.to_upper(), '"' + quoted + '"')
endforeach
configure_file(output: 'recipe_text.h', configuration: recipes)

image_sources = files(
  'archive.c',
  'build.c',
  'build_output.c',
  'jobs.c',
  'plan.c',
  'recipe.c',
  'reference.c',
  'registry.c',
  'room.c',
  'sha256.c',
  'shelf.c',
  'shelf_trees.c',
  'shelf_trim.c',
  'snapshot.c',
  'stacking.c',
  'stock.c',
  'tree.c',
)
image_dependencies = [base, channel, dockerfile, jail, json, libcrypto, policy, threads, dependency('libseccomp')]
image = declare_dependency(
  link_with: static_library('image', image_sources, dependencies: image_dependencies),
  dependencies: image_dependencies,
)

# All of cordon-image but its main().
image_helper_sources = files(
  'helper/apply.c',
  'helper/bundle.c',
  'helper/expand.c',
  'helper/guard.c',
  'helper/manifest.c',
  'helper/squash.c',
  'helper/stream.c',
  'helper/unpack.c',
  'helper/view.c',
  'helper/writer.c',
)
image_helper_needs = [image, dependency('libarchive'), dependency('libsquashfs1', version: '>=1.1')]
image_helper = declare_dependency(
  link_with: static_library(
    'image-helper',
    image_helper_sources,
    dependencies: image_helper_needs,
    implicit_include_directories: false, # or this folder's archive.h would hide libarchive's
  ),
  dependencies: image_helper_needs,
)
