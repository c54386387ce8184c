provider: kubernetes
kubernetes:
  node_image: muster-node
