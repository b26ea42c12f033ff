# shellcheck shell=bash
# Fetching Kubernetes and Helm, which Debian does not package. Needs base.sh.

# shellcheck source=hack/lib/fetch.sh
source "$REPO/hack/lib/fetch.sh"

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

ensure_coredns() {
  have coredns || from_conda_forge coredns "$CACHE/bin" coredns || die "coredns is not installed" "Install it, and run this again."
}

ensure_helm() {
  have helm || from_conda_forge kubernetes-helm "$CACHE/bin" helm || download_helm
}

# download_kubernetes VERSION FOLDER PROGRAM...
download_kubernetes() {
  local release folder=$2 program
  release=https://dl.k8s.io/release/v$1/bin/linux/$(host_architecture)
  shift 2
  for program; do
    download "$release/$program"{,.sha256} "$folder/$program"
    chmod +x "$folder/$program"
  done
}

download_helm() {
  local platform archive=$CACHE/helm.tar.gz
  platform=linux-$(host_architecture)
  download "https://get.helm.sh/helm-v$HELM_VERSION-$platform.tar.gz"{,.sha256sum} "$archive"
  tar --extract --file "$archive" --directory "$CACHE/bin" --strip-components 1 "$platform/helm"
  rm "$archive"
}
