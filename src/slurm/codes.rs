//! Slurm's error numbers. Its commands print only the text, so the number is found from that.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code {
    pub number: i32,
    pub text: &'static str,
}

const fn code(number: i32, text: &'static str) -> Code {
    Code { number, text }
}

impl Code {
    pub const AUTHENTICATION: Self = code(1007, "Protocol authentication error");
    pub const UNREACHABLE: Self =
        code(1800, "Unable to contact slurm controller (connect failure)");
    pub const DENIED: Self = code(2002, "Access/permission denied");
    pub const NO_SCRIPT: Self = code(2009, "Job script not specified");
    pub const UNKNOWN_JOB: Self = code(2017, "Invalid job id specified");
    pub const NOT_NOW: Self = code(2020, "Job can not be altered now, try again later");
    pub const UNSUPPORTED: Self = code(2036, "Requested operation not supported on this system");
    pub const HELD: Self = code(2042, "Job is in held state, pending scheduler release");
    pub const INTERNAL: Self = code(2090, "Slurm internal error, contact system administrator");
    pub const ONE_COMPONENT: Self =
        code(2108, "Operation not permitted on individual component of heterogeneous job");
    pub const ZERO_ID: Self = code(2137, "JobID can not be zero");
    pub const NEGATIVE_ID: Self = code(2138, "JobID can not be a negative number");
    pub const LARGE_ID: Self = code(2139, "JobID larger than acceptable range");
    pub const BAD_REQUEST: Self = code(9000, "Query empty or not RFC7320 compliant");
    pub const MISSING_FIELD: Self = code(9200, "Unable to resolve path");
    pub const BAD_VALUE: Self = code(9202, "Unable to convert Data type");
    pub const BAD_FLAG: Self = code(9207, "Data parser unable to parse invalid flag");
    pub const NOT_AN_OBJECT: Self = code(9209, "Data parser expected a dictionary or object");

    /// The one that a command's last line ends with. Earlier lines may repeat a user's text.
    pub fn in_output(said: &str) -> Option<Self> {
        let last = said.lines().last()?.trim_end();
        OF_COMMANDS.into_iter().find(|code| last.ends_with(code.text))
    }
}

const OF_COMMANDS: [Code; 52] = [
    code(2000, "Invalid partition name specified"),
    code(2001, "No partition specified or system default partition"),
    Code::DENIED,
    code(2003, "User's group not permitted to use this partition"),
    code(2004, "Requested nodes not in this partition"),
    code(2005, "More processors requested than permitted"),
    code(2006, "Node count specification invalid"),
    code(2007, "Unable to create job record, try again"),
    code(2010, "Invalid user id"),
    code(2012, "Pathname of a file, directory or other parameter too long"),
    code(2014, "Requested node configuration is not available"),
    code(2015, "Requested partition configuration not available now"),
    code(2016, "Requested nodes are busy"),
    Code::UNKNOWN_JOB,
    code(2018, "Invalid node name specified"),
    code(2019, "I/O error writing script/environment to file"),
    code(2021, "Job/step already completing or completed"),
    code(2023, "Task distribution specification invalid"),
    code(2025, "Task count specification invalid"),
    code(2029, "Invalid feature specification"),
    Code::UNSUPPORTED,
    code(2037, "Requested operation is presently disabled"),
    code(2038, "Job dependency problem"),
    code(2044, "Memory required by task is not available"),
    code(2045, "Invalid account or account/partition combination specified"),
    code(2048, "Invalid license specification"),
    code(2050, "(job submit limit, user's size and/or time limits)"),
    code(2051, "Requested time limit is invalid (missing or exceeds some limit)"),
    code(2052, "Access denied to requested reservation"),
    code(2053, "Requested reservation is invalid"),
    code(2054, "Invalid time specified"),
    code(2056, "Requested reservation not usable now"),
    code(2057, "Invalid wckey specification"),
    code(2066, "Invalid qos specification"),
    code(2068, "Required node not available (down, drained or reserved)"),
    code(2069, "CPU count specification invalid"),
    code(2070, "Required partition not available (inactive or drain)"),
    code(2071, "Circular job dependency"),
    code(2072, "Invalid generic resource (gres) specification"),
    code(2073, "Job is no longer pending execution"),
    code(2081, "Invalid job array specification"),
    code(2084, "Job has already finished"),
    code(2086, "Job is not pending nor running"),
    code(2094, "Burst Buffer request invalid"),
    code(2099, "Invalid mcs_label specified"),
    code(2102, "Duplicate generic resource (gres) specification"),
    code(2114, "Job --batch option is invalid or not a subset of --constraints"),
    code(2115, "Invalid Trackable RESource (TRES) specification"),
    code(2119, "Invalid GRES specification (with and without type identification)"),
    code(2123, "Invalid --nice value"),
    code(2124, "Invalid time-min specification (exceeds job's time or other limits)"),
    code(2133, "Invalid preferred feature specification"),
];
