terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }
}

variable "nodes" { type = number }

resource "google_hypercomputecluster_cluster" "lab" {
  cluster_id  = "lab"
  location    = "us-central1"
  description = "${var.nodes} nodes"
  labels      = { nodes = var.nodes }

  network_resources {
    id = "net"
    config {
      new_network { network = "projects/default/global/networks/lab" }
    }
  }
  storage_resources {
    id = "home"
    config {
      new_filestore {
        filestore = "projects/default/locations/us-central1-a/instances/home"
        tier      = "ZONAL"
        file_shares {
          file_share  = "home"
          capacity_gb = 1024
        }
      }
    }
  }
  compute_resources {
    id = "vm"
    config {
      new_on_demand_instances {
        machine_type = "n2-standard-2"
        zone         = "us-central1-a"
      }
    }
  }
  orchestrator {
    slurm {
      login_nodes {
        count        = 1
        machine_type = "n2-standard-2"
        zone         = "us-central1-a"
        boot_disk {
          type    = "pd-balanced"
          size_gb = 100
        }
        storage_configs {
          id          = "home"
          local_mount = "/home"
        }
      }
      node_sets {
        id                = "cpu"
        compute_id        = "vm"
        static_node_count = var.nodes
        compute_instance {
          startup_script = "true"
        }
        storage_configs {
          id          = "home"
          local_mount = "/home"
        }
      }
      partitions {
        id           = "main"
        node_set_ids = ["cpu"]
      }
      default_partition = "main"
    }
  }
}
