name: retrodict
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - fenics-dolfinx=0.11
  - petsc4py
  - mpich
  - libblas=*=*openblas
  - pip
