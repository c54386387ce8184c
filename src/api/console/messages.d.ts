// The parts of the API's messages that the console reads. JSON leaves out a field that has its default.

type Role = "VIEWER" | "USER" | "EDITOR" | "ADMIN";

interface Status {
  code?: number;
  message: string;
  status?: string;
}

interface Server {
  rehearsal?: boolean;
  defaultLocation: string;
  defaultZone: string;
  caller: string;
  callerIsAdmin?: boolean;
  callerRoles?: Record<string, Role>;
}

interface IdentityProvider {
  issuer: string;
  clientId: string;
  scopes?: string[];
}

interface Cluster {
  name: string;
  description?: string;
  reconciling?: boolean;
  createTime?: string;
  updateTime?: string;
  orchestrator?: {
    slurm?: {
      nodeSets?: { id: string; staticNodeCount?: string; maxDynamicNodeCount?: string }[];
      partitions?: { id: string; nodeSetIds?: string[] }[];
      defaultPartition?: string;
    };
  };
}

interface Drift {
  subject: string;
  field: string;
  expected?: string;
  found?: string;
}

interface Health {
  state: string;
  problems?: { subject: string; description: string }[];
  drift?: Drift[];
}

interface ClusterNode {
  name: string;
  role: string;
  nodeset?: string;
  state: string;
  reachable?: boolean;
  slurmState?: string;
  host: string;
  machineType?: string;
  address?: string;
  sshEndpoint?: string;
  dynamic?: boolean;
  slurmRelease?: string;
}

interface Job {
  name: string;
  displayName?: string;
  user: string;
  state: string;
  reason?: string;
  partition?: string;
  account?: string;
  comment?: string;
  nodes?: string;
  resources?: string;
  timeLimit?: string;
  createTime: string;
  startTime?: string;
  endTime?: string;
  exitCode?: number;
  signal?: number;
  workdir?: string;
  stdoutPath?: string;
  stderrPath?: string;
}

interface LoggedEvent {
  createTime: string;
  actor: string;
  kind: string;
  subject?: string;
  reason?: string;
  cluster?: string;
}

interface Operation {
  name: string;
  done?: boolean;
  error?: Status;
  metadata: { verb: string; target: string; createTime: string; endTime?: string };
}

interface Step {
  id: string;
  state: string;
  irreversible?: boolean;
  attempts?: number;
  message?: string;
  startTime?: string;
  endTime?: string;
  error?: Status;
  undoError?: Status;
}

interface OperationDetail {
  name: string;
  target: string;
  verb: string;
  state: string;
  createTime: string;
  endTime?: string;
  committed?: boolean;
  caller?: string;
  steps?: Step[];
  error?: Status;
}

interface Difference {
  field: string;
  before?: string;
  after?: string;
}

interface JobSummary {
  slurmId: string;
  user: string;
}

interface Plan {
  name: string;
  verb: string;
  etag: string;
  differences?: Difference[];
  steps?: Step[];
  placements?: { group: string; hosts?: string[]; refusal?: string; evictions?: number; waitsForRoom?: boolean }[];
  removedNodes?: string[];
  awaitedJobs?: JobSummary[];
  strandedJobs?: JobSummary[];
  trashedStorage?: string[];
  strandedReservations?: string[];
  removedAccounts?: string[];
  restartsController?: boolean;
  driftLostInRestart?: Drift[];
  warnings?: string[];
  upgrade?: { lastReversibleStep: string };
}

interface Revision {
  number: number;
  createTime: string;
  author?: string;
  verb: string;
  operation?: string;
  cluster: Cluster;
}

type ResourceField = "cpuMilli" | "memoryMib" | "gpuMilli";
type Resources = Partial<Record<ResourceField, string>>;

interface Host {
  name: string;
  enabled?: boolean;
  closure?: string;
  zone?: string;
  pool?: string;
  block?: string;
  rack?: string;
  tags?: string[];
  taints?: string[];
  fabrics?: string[];
  total?: Resources;
  free?: Resources;
  held?: Resources;
  used?: Resources;
  devices?: { type: string; model?: string }[];
  holdCount?: number;
}

interface Hold {
  host: string;
  cluster?: string;
  group?: string;
  reservation?: string;
  owner?: string;
  decision?: string;
  spot?: boolean;
  resources?: Resources;
}

interface Shape extends Resources {
  wholeHost?: boolean;
  devices?: { count?: number; milli?: number; models?: string[]; type?: string }[];
}

interface Decision {
  name: string;
  createTime: string;
  cluster?: string;
  demand: { count: number; machineType?: string; shape?: Shape; group?: string; owner?: string };
  placed?: number;
  refusal?: string;
  holds?: Hold[];
  log?: string[];
}

interface MaintenanceWindow {
  name: string;
  hosts: string[];
  startTime: string;
  endTime: string;
  reason: string;
  state: string;
}

interface TouchedNode {
  cluster: string;
  hostname: string;
  role: string;
  canMove?: boolean;
  overrunningJobs?: string[];
}

interface Fence {
  host: string;
  device?: string;
  reason: string;
  creator: string;
  createTime: string;
}

interface UsageRow {
  project: string;
  heldGpuHours?: number;
  usedGpuHours?: number;
  heldCpuHours?: number;
  usedCpuHours?: number;
}

/** What each list holds, by the name of its field in the response. */
interface Lists {
  clusters: Cluster;
  decisions: Decision;
  events: LoggedEvent;
  fences: Fence;
  holds: Hold;
  hosts: Host;
  jobs: Job;
  machineTypes: { id: string };
  maintenanceWindows: MaintenanceWindow;
  nodes: ClusterNode;
  operations: Operation;
  revisions: Revision;
}
