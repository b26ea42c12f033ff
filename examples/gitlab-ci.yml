# A job for your .gitlab-ci.yml.
#
# KUBECONFIG is a CI/CD variable of the type File, which holds what `playpen tokens create` prints.
# PLAYPEN_IMAGE is any image that has playpen in it, such as the operator's.
# The runner must give its jobs /dev/net/tun and let them make namespaces: `playpen doctor` says what is missing.
provision:
  image:
    name: $PLAYPEN_IMAGE
    entrypoint: [""]
  variables:
    PLAYPEN_KEY: gitlab-$CI_JOB_ID
    # Where the tunnel's key is kept meanwhile. The image's user may have no home.
    XDG_STATE_HOME: $CI_PROJECT_DIR/.playpen
  script:
    - |
      playpen run --artifacts evidence -- sh -ec '
        # Start your provisioner on $PLAYPEN_INTERFACE here.
        playpen boot pxe
        playpen power on
        playpen console --until "Start PXE" --timeout 3m'
  after_script:
    # A job that is killed gives its machine back here, and need not wait for its lease to run out.
    - playpen dealloc
  artifacts:
    when: on_failure
    paths: [evidence]
