# The files are ready-made wheels, with libraries of their own. Nothing is to strip, compile or scan them.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w3.zstdio

Name: jobqueue
Version: @VERSION@
Release: @RELEASE@.el9
Summary: Inspect, repair, back up and fail over an HTCondor job queue
License: Apache-2.0
AutoReqProv: no
Requires: python3.12, libstdc++
Requires(post): python3.12
Requires(preun): findutils, python3.12
Suggests: bubblewrap

%description
jobqueue works on a schedd's job queue from its files alone, with the schedd
up or down. Installing it changes nothing in HTCondor.

%install
mkdir -p %{buildroot}
mv %{_sourcedir}/rpm/usr %{buildroot}

%post -f %{_sourcedir}/after-install

%preun -f %{_sourcedir}/before-removal

%files
%defattr(-, root, root)
/usr/bin/jobqueue
/usr/lib/jobqueue
/usr/share/bash-completion/completions/jobqueue
/usr/share/fish/vendor_completions.d/jobqueue.fish
%doc /usr/share/doc/jobqueue
%doc /usr/share/man/man1/jobqueue.1.gz
