//! The web console, in Chromium, over TLS and under a proxy's path.

mod administrator;
mod editor;
mod researcher;
mod signing_in;
mod site;
