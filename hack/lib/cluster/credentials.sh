# shellcheck shell=bash
# The cluster's certificates and kubeconfigs. Needs base.sh and layout.sh.

# make_credentials STATE_FOLDER NODE_COUNT
make_credentials() (
  local user node
  umask 077
  mkdir "$1/pki"
  cd "$1/pki" || exit

  make_key service-accounts
  openssl pkey -in service-accounts.key -pubout -out service-accounts.pub
  make_authority ca
  make_authority front-proxy-ca
  make_certificate front-proxy-client front-proxy-ca /CN=front-proxy-client clientAuth
  make_certificate apiserver ca /CN=kube-apiserver serverAuth \
    "IP:$LAB_INTERNAL_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc"

  make_user admin /O=system:masters/CN=admin
  for user in alice bob mallory; do
    make_user "$user" "/CN=$user"
  done
  for user in kube-controller-manager kube-scheduler kube-proxy; do
    make_user "$user" "/CN=system:$user"
  done
  for node in $(seq "$2"); do
    make_user "node$node" "/O=system:nodes/CN=system:node:node$node"
    make_certificate "node$node-serving" ca "/CN=node$node" serverAuth "IP:$(internal_ip "$node")"
  done
)

# make_key NAME
make_key() {
  quietly openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.key"
}

# make_authority NAME
make_authority() {
  make_key "$1"
  issue "$1" "/CN=$1" -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
}

# make_certificate NAME AUTHORITY SUBJECT PURPOSE [ALTERNATIVE_NAMES]
make_certificate() {
  make_key "$1"
  issue "$1" "$3" -CA "$2.crt" -CAkey "$2.key" \
    -addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature \
    -addext "extendedKeyUsage=$4" ${5:+-addext "subjectAltName=$5"}
}

# issue NAME SUBJECT OPENSSL_OPTION...
issue() {
  quietly openssl req -config /dev/null -x509 -days 365 -key "$1.key" -out "$1.crt" -subj "$2" "${@:3}"
}

# make_user NAME SUBJECT: the kubeconfig names no file, so it works from anywhere.
make_user() {
  make_certificate "$1" ca "$2" clientAuth
  cat >"../$1.kubeconfig" <<KUBECONFIG
apiVersion: v1
kind: Config
current-context: $1
contexts:
  - name: $1
    context: {cluster: lab, user: $1}
clusters:
  - name: lab
    cluster:
      server: $API_SERVER
      certificate-authority-data: $(base64 --wrap 0 ca.crt)
users:
  - name: $1
    user:
      client-certificate-data: $(base64 --wrap 0 "$1.crt")
      client-key-data: $(base64 --wrap 0 "$1.key")
KUBECONFIG
}
