# shellcheck shell=bash
# Fetching Kubernetes and Helm, which Debian does not package. Needs base.sh.

KUBERNETES_VERSION=1.34.3
KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl kubeadm)
CONTROL_PLANE_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler)
# Only for Helm's own download; any Helm 3 or 4 will do.
HELM_VERSION=4.2.0

# If one program is missing this fetches them all, so that their versions agree.
ensure_kubernetes() {
  local program
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    if ! have "$program"; then
      from_conda_forge "kubernetes=$KUBERNETES_VERSION" "$CACHE/bin" "${KUBERNETES_PROGRAMS[@]}" ||
        download_kubernetes "$KUBERNETES_VERSION" "$CACHE/bin" "${KUBERNETES_PROGRAMS[@]}"
      return
    fi
  done
}

# control_plane_folder VERSION: prints a folder that holds the programs of that version,
# which is one on PATH if there is any.
control_plane_folder() {
  local own=$CACHE/control-planes/$1 server folder program
  while read -r server; do
    folder=${server%/*}
    for program in "${CONTROL_PLANE_PROGRAMS[@]}"; do
      [[ -x $folder/$program ]] || continue 2
    done
    if [[ $("$server" --version) == "Kubernetes v$1" ]]; then
      echo "$folder"
      return
    fi
  done < <(PATH=$PATH:$own type -ap kube-apiserver)

  mkdir -p "$own"
  from_conda_forge "kubernetes-server=$1" "$own" "${CONTROL_PLANE_PROGRAMS[@]}" ||
    download_kubernetes "$1" "$own" "${CONTROL_PLANE_PROGRAMS[@]}"
  echo "$own"
}

ensure_helm() {
  have helm || from_conda_forge kubernetes-helm "$CACHE/bin" helm || download_helm
}

# from_conda_forge PACKAGE FOLDER PROGRAM...: links the programs into the folder.
from_conda_forge() {
  local package=$1 folder=$2 prefix=$CACHE/packages/${1/=/-} program
  shift 2
  have micromamba || return 1
  say "Fetching $package with micromamba"
  rm -rf "$prefix"
  quietly micromamba create --yes --root-prefix "$CACHE/micromamba" --prefix "$prefix" \
    --override-channels --channel conda-forge "${package/=/==}" || return 1
  for program; do
    ln --symbolic --relative --force "$prefix/bin/$program" "$folder/$program" || return 1
  done
}

# download_kubernetes VERSION FOLDER PROGRAM...
download_kubernetes() {
  local release folder=$2 program
  release=https://dl.k8s.io/release/v$1/bin/linux/$(host_architecture)
  shift 2
  for program; do
    download "$release/$program" .sha256 "$folder/$program"
    chmod +x "$folder/$program"
  done
}

download_helm() {
  local platform archive=$CACHE/helm.tar.gz
  platform=linux-$(host_architecture)
  download "https://get.helm.sh/helm-v$HELM_VERSION-$platform.tar.gz" .sha256sum "$archive"
  tar --extract --file "$archive" --directory "$CACHE/bin" --strip-components 1 "$platform/helm"
  rm "$archive"
}

# download URL CHECKSUM_SUFFIX FILE: the file appears only if it matches the
# SHA-256 that is published beside it.
download() {
  local url=$1 file=$3 published actual
  local curl=(curl --fail --silent --show-error --location --connect-timeout 20 --retry 3)
  say "Downloading $url"
  if ! published=$("${curl[@]}" "$url$2") || ! "${curl[@]}" --output "$file.partial" "$url"; then
    rm -f "$file.partial"
    die "could not download $url" "Check the network, or put the program on PATH yourself."
  fi
  actual=$(sha256sum <"$file.partial")
  if [[ ${actual%% *} != "${published%% *}" ]]; then
    rm "$file.partial"
    die "$url does not match its published checksum" "Try again, and check any proxy on the way."
  fi
  mv "$file.partial" "$file"
}
