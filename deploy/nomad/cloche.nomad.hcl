# One `cloche serve` on each machine. docs/fleet.md says how to use this.

variable "program" {
  description = "Where cloche is installed on each machine. A change rolls the job."
  default     = "/usr/local/bin/cloche"
}

variable "flags" {
  description = "More flags for cloche serve."
  type        = list(string)
  default     = []
}

variable "home" {
  description = "CLOCHE_HOME, which outlasts the job."
  default     = "/var/lib/cloche"
}

variable "port" {
  default = 7411
}

variable "healthy_after" {
  description = "How long a new server must have run before the next one is replaced."
  default     = "10s"
}

job "cloche" {
  type = "system"

  update {
    max_parallel     = 1
    health_check     = "task_states"
    min_healthy_time = var.healthy_after
  }

  group "node" {
    network {
      port "api" {
        static = var.port
      }
    }

    # A server does not start while PostgreSQL is away, and must go on trying.
    restart {
      mode     = "delay"
      attempts = 20
      interval = "20s"
      delay    = "1s"
    }

    task "serve" {
      # It makes namespaces, mounts and cgroups, and so is not confined itself.
      driver = "raw_exec"

      config {
        command = var.program
        args    = concat(["serve", "--listen", "${NOMAD_ADDR_api}"], var.flags)
      }

      env {
        CLOCHE_HOME = var.home
        CLOCHE_NODE = "${node.unique.name}"
        # Nomad ends a task by killing its cgroup. Sandboxes live outside that, and so run on.
        CLOCHE_CGROUP_PARENT = "/cloche"
      }

      # CLOCHE_STORE, which has a password, and any other variable.
      template {
        destination = "secrets/cloche.env"
        env         = true
        perms       = "600"
        splay       = "30s"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/cloche" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}{{ end }}{{ end }}
        EOT
      }

      # Longer than the server's --grace.
      kill_signal  = "SIGTERM"
      kill_timeout = "20s"

      # For the server and its pulls, and not for sandboxes.
      resources {
        cpu    = 500
        memory = 2048
      }

      # It says that the server answers. It stays good while PostgreSQL is away.
      service {
        provider = "nomad"
        name     = "cloche"
        port     = "api"

        check {
          type     = "tcp"
          interval = "5s"
          timeout  = "2s"
        }
      }
    }
  }
}
