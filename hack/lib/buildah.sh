# shellcheck shell=bash
# buildah, with its storage under target/hack. Needs base.sh.

# shellcheck source=hack/lib/cross.sh
source "$REPO/hack/lib/cross.sh"

BUILDAH_STORAGE=$CACHE/buildah
IMAGES=$CACHE/images
image_architecture=$(host_architecture)

# make_images_for ARCHITECTURE: the other one's images have the same names, and so are kept apart.
make_images_for() {
  ! is_native "$1" || return 0
  ensure_cross_tools "$1"
  image_architecture=$1 BUILDAH_STORAGE+=-$1 IMAGES+=/$1
}

# Runs as root, because rootless buildah needs subordinate ids that many machines
# lack. In a mount namespace, our storage stands in for the machine's. So nothing
# is written there, and no comma in the checkout's path reaches an overlay's options.
run_buildah() {
  local driver=overlay home=/var/lib/containers
  mkdir -p "$BUILDAH_STORAGE/tmp"
  # One overlay cannot be stacked on another, as it would be inside a container.
  [[ $(stat --file-system --format %T "$BUILDAH_STORAGE") != overlayfs ]] || driver=vfs
  # It would make /etc/cni otherwise, though builds use the host's network as it is.
  printf '[network]\nnetwork_config_dir = "%s"\n' "$home/networks" >"$BUILDAH_STORAGE/containers.conf"

  # shellcheck disable=SC2016 # for the inner shell
  as_root_for "$image_architecture" sh -c 'mount --bind -o X-mount.mkdir "$1" "$2" && shift 2 && exec "$@"' \
    sh "$BUILDAH_STORAGE" "$home" \
    env CONTAINERS_CONF="$home/containers.conf" TMPDIR="$home/tmp" BUILDAH_ISOLATION=chroot \
    buildah --root "$home/$driver" --runroot "$home/run" --storage-driver "$driver" "$@"
}

image_exists() {
  run_buildah inspect --type image "$1" &>/dev/null
}

# image_from_root IMAGE FOLDER_OR_TAR [BUILDAH_CONFIG_OPTION...]
image_from_root() {
  local image=$1 root=$2 container
  shift 2
  container=$(run_buildah from scratch)
  quietly run_buildah add "$container" "$root" /
  run_buildah config --arch "$image_architecture" --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@" "$container"
  quietly run_buildah commit --rm "$container" "$image"
}

# save_image IMAGE ARCHIVE: in the format of `docker save`, which Docker, Podman,
# kind and containerd all load.
save_image() {
  local folder=${2%/*} partial=${2##*/}.partial
  mkdir -p "$folder"
  rm -f "$folder/$partial"
  # By a relative name, as buildah would cut a path at a colon.
  (cd "$folder" && quietly run_buildah push "$1" "docker-archive:$partial:$1")
  mv --force "$folder/$partial" "$2"
}
