name: Muster
description: Creates a real Slurm cluster on the runner, and puts `muster` on the PATH.

inputs:
  cluster:
    description: The cluster's name, for `muster exec`.
    default: ci
  slurm:
    description: A release of Slurm, such as "26.05". The default is the runner's own, or else the newest.
    default: ""
  nodes:
    description: How many compute nodes. The default is two.
    default: ""
  mount:
    description: Folders to show on every node, one on each line.
    default: ${{ github.workspace }}
  args:
    description: Further arguments for `muster up`. Quotes group words, and nothing is expanded.
    default: ""
  wheel:
    description: The path or URL of Muster's wheel. Without it, the action builds its own checkout.
    default: ""

outputs:
  wheel:
    description: The path of the wheel. Installing it in a virtualenv adds the pytest fixture.
    value: ${{ steps.install.outputs.wheel }}

runs:
  using: composite
  steps:
    - name: Prepare the runner
      id: prepare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" prepare'

    - name: Keep the build for later runs
      if: inputs.wheel == ''
      uses: actions/cache@v4
      with:
        path: ${{ steps.prepare.outputs.build-folder }}
        key: ${{ steps.prepare.outputs.build-key }}

    - name: Install Muster
      id: install
      shell: bash
      env:
        INPUT_WHEEL: ${{ inputs.wheel }}
        BUILD_FOLDER: ${{ steps.prepare.outputs.build-folder }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'

    - name: Create the cluster
      shell: bash
      env:
        INPUT_CLUSTER: ${{ inputs.cluster }}
        INPUT_SLURM: ${{ inputs.slurm }}
        INPUT_NODES: ${{ inputs.nodes }}
        INPUT_MOUNT: ${{ inputs.mount }}
        INPUT_ARGS: ${{ inputs.args }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" up'
