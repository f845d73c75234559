project(
  'mars-splines', 'c', 'cython',
  default_options: ['buildtype=release', 'c_std=gnu11,c11'],
  meson_version: '>=1.3',
)

python = import('python').find_installation(pure: false)
compiler = meson.get_compiler('c')

# Neither flag changes a result; without them gcc leaves loops with a comparison or a root scalar.
c_args = compiler.get_supported_arguments('-fno-math-errno', '-fno-trapping-math')
checks = get_option('bounds_checks') ? 'True' : 'False'
directives = [
  'language_level=3', 'cdivision=True', 'wraparound=False',
  'boundscheck=' + checks, 'initializedcheck=' + checks,
]

# Cython writes a dependency file, so a change to an included .pxi compiles its kernel again.
foreach kernel : ['_core', '_evaluate']
  python.extension_module(
    kernel, 'mars' / kernel + '.pyx',
    c_args: c_args,
    cython_args: ['-X', ','.join(directives)],
    dependencies: compiler.find_library('m', required: false),
    install: true,
    subdir: 'mars',
  )
endforeach

# A checkout that has been run holds caches, which do not belong in a wheel.
caches = run_command(
  python, '-c', 'import os; print(*(d[5:] for d, _, _ in os.walk("mars") if "__pycache__" in d))',
  check: true,
).stdout().split()

install_subdir(
  'mars',
  exclude_directories: caches + ['kernel'],
  exclude_files: ['_core.pyx', '_evaluate.pyx'],
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
)
