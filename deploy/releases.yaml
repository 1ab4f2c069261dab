---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.29
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.29
  - kubernetes:v1.29.4
  - quay.io/openshift-release-dev/ocp-release:4.16.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.11.1
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.29.4
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.29.4
    kubeProxy: registry.k8s.io/kube-proxy:v1.29.4
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.29.4
  kubelet:
  - arch: amd64
    sha256: 58571f0ed62543a9bbac541e52c15d8385083113a463e23aec1341d0b5043939
    url: https://dl.k8s.io/release/v1.29.4/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: dc4bb6ea6cd35b024d63cc20d1c1800a9c695bd6f70411c57358d7c407513b00
    url: https://dl.k8s.io/release/v1.29.4/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: 1ecc89b6f17df357835e3e56f553ec27f2aea69a5865dfb39cff77e6e70e6adb
    url: https://dl.k8s.io/release/v1.29.4/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2204-container-disk:v1.30.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.29.4
---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.30
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.30
  - kubernetes:v1.30.3
  - quay.io/openshift-release-dev/ocp-release:4.17.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.11.1
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.30.3
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.30.3
    kubeProxy: registry.k8s.io/kube-proxy:v1.30.3
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.30.3
  kubelet:
  - arch: amd64
    sha256: 9a37ddd5ea026639b7d85e98fa742e392df7aa5ec917bed0711a451613de3c1c
    url: https://dl.k8s.io/release/v1.30.3/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: 41d1926cd7b9c7c250c45f11c8fa9d1946cae98aec2eefc61a2cb4933612bcce
    url: https://dl.k8s.io/release/v1.30.3/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: c48df46a72ff9764fd1bc54e99b6154772031b1e66c36b0ac5764a5801eadfc0
    url: https://dl.k8s.io/release/v1.30.3/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2204-container-disk:v1.30.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.30.3
---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.31
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.31
  - kubernetes:v1.31.4
  - quay.io/openshift-release-dev/ocp-release:4.18.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.11.3
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.31.4
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.31.4
    kubeProxy: registry.k8s.io/kube-proxy:v1.31.4
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.31.4
  kubelet:
  - arch: amd64
    sha256: 9062fbb2b6054ecab07b9e841b0a49ab4acc224860b01c218d01ba95017c5e49
    url: https://dl.k8s.io/release/v1.31.4/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: fb6f02f3324a72307acc11998eb5b1c3778167ae165c98f9d49bd011498e72f8
    url: https://dl.k8s.io/release/v1.31.4/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: 184154c5aa25539cf0547bbcde6d8bee7b8e05984f28da8c996a513787eef8ed
    url: https://dl.k8s.io/release/v1.31.4/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2404-container-disk:v1.32.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.31.4
---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.32
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.32
  - kubernetes:v1.32.3
  - quay.io/openshift-release-dev/ocp-release:4.19.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.11.3
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.32.3
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.32.3
    kubeProxy: registry.k8s.io/kube-proxy:v1.32.3
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.32.3
  kubelet:
  - arch: amd64
    sha256: 024bb7faffa787c7717a2b37398a8c6df35694a8585a73074b052c3f4c4906ce
    url: https://dl.k8s.io/release/v1.32.3/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: 5c3c98e6e0fa35d209595037e05022597954b8d764482417a9588e15218f0fe2
    url: https://dl.k8s.io/release/v1.32.3/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: efc2b01d4ab74f283ab4ff2bad4369e2b9f66fa875673b72627aa6e7a7b507cb
    url: https://dl.k8s.io/release/v1.32.3/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2404-container-disk:v1.32.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.32.3
---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.33
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.33
  - kubernetes:v1.33.4
  - quay.io/openshift-release-dev/ocp-release:4.20.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.12.0
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.33.4
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.33.4
    kubeProxy: registry.k8s.io/kube-proxy:v1.33.4
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.33.4
  kubelet:
  - arch: amd64
    sha256: 109bd2607b054a477ede31c55ae814eae8e75543126dc4cea40b04424d843489
    url: https://dl.k8s.io/release/v1.33.4/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: 623329b1a5f4858e3a5406d3947807b75144f4e71dde11ef1a71362c3a8619cc
    url: https://dl.k8s.io/release/v1.33.4/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: 5133077024e5a59ece48d2e6d0fdaeed5c4f90c5e781f25c89c984ee4da396a6
    url: https://dl.k8s.io/release/v1.33.4/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2404-container-disk:v1.32.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.33.4
---
# Source: hangar/templates/releases.yaml
apiVersion: hangar.dev/v1alpha1
kind: Release
metadata:
  name: kubernetes-1.34
  labels:
    app.kubernetes.io/name: hangar
spec:
  answersTo:
  - kubernetes:v1.34
  - kubernetes:v1.34.3
  - quay.io/openshift-release-dev/ocp-release:4.21.*
  images:
    coredns: registry.k8s.io/coredns/coredns:v1.12.1
    etcd: registry.k8s.io/etcd:3.5.16-0
    kubeApiserver: registry.k8s.io/kube-apiserver:v1.34.3
    kubeControllerManager: registry.k8s.io/kube-controller-manager:v1.34.3
    kubeProxy: registry.k8s.io/kube-proxy:v1.34.3
    kubeScheduler: registry.k8s.io/kube-scheduler:v1.34.3
  kubelet:
  - arch: amd64
    sha256: 0e759f40bbc717c05227ae3994b77786f58f59ffa0137a34958c6b26fa5bcbbd
    url: https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet
  - arch: arm64
    sha256: 765b740e3ad9c590852652a2623424ec60e2dddce2c6280d7f042f56c8c98619
    url: https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet
  - arch: ppc64le
    sha256: 67dcceb6d91710e4da7af720eda7b20fd4e8c24237fc345602bb54439ad8ccca
    url: https://dl.k8s.io/release/v1.34.3/bin/linux/ppc64le/kubelet
  nodeImages:
  - arch: amd64
    image: quay.io/capk/ubuntu-2404-container-disk:v1.34.1
    platform: KubeVirt
    userData: CloudInit
  version: 1.34.3
