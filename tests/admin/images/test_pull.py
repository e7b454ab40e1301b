"""`jaild image pull`, `list` and `remove`."""

import base64
import fcntl
import json
import os
import shutil
import stat
import subprocess
import tarfile

import pytest

from jaild.linux.files import directory
from jaild.policy.images import Store
from tests.egress.servers import make_certificate
from tests.images import Files, entry, folder, layer, link, run, serving_files, serving_images, write_image
from tests.support import Host


def tiny(store, text="one", name="tiny", **options):
    return write_image(store.dir / name, layer(entry("file", text.encode())), **options)


def listed(store):
    return {each["name"]: each["digest"] for each in json.loads(store.succeeds("list", "--json"))}


def test_an_image_is_stored_under_its_digest_as_roots_plain_readable_files(store, image_registry):
    (store.dir / "secret").write_text("the host's")
    digest = write_image(
        store.dir / "image",
        layer(
            folder("closed", mode=0, uid=7),
            entry("closed/private", b"x", mode=0o600, uid=7, gid=7, pax_headers={"SCHILY.xattr.user.note": "x"}),
            entry("su", mode=0o6710),
            entry("same", kind=tarfile.LNKTYPE, linkname="su"),
            entry("fifo", kind=tarfile.FIFOTYPE),
            entry("disk", kind=tarfile.BLKTYPE, devmajor=8),
            entry("gone"),
            link("outside", str(store.dir / "secret")),
            link("etc", "/real"),
            entry("real/users", b"me:x:5:5::/:/bin/sh\n"),
            link("real/passwd", "../../../real/users"),
            link("real/group", "/etc/hostname"),
        ),
        layer(entry(".wh.gone")),
        env=["PATH=/bin", "ODD=a=b c", "BARE"],
    )
    os.chown(store.dir / "secret", 7, 7)
    said = store.succeeds("pull", image_registry.push(store.dir / "image", "team/plain:3.12"))
    assert f"plain-3.12 is {digest}" in said and "fetching" in said and "unpacking" in said
    root, manifest = store.root("plain-3.12"), Store(str(store.path)).manifest(digest)
    assert (manifest.env, manifest.group) == ({"PATH": "/bin", "ODD": "a=b c"}, "")
    assert manifest.passwd == "me:x:5:5::/:/bin/sh\n"
    assert sorted(os.listdir(root)) == ["closed", "disk", "etc", "outside", "real", "same", "su"]
    modes = [stat.filemode((root / name).lstat().st_mode) for name in ("closed", "closed/private", "su")]
    assert modes == ["drwxr-xr-x", "-rw-r--r--", "-rwxr-xr-x"] and (root / "disk").is_file()
    assert not os.listxattr(root / "closed/private")
    assert set(run("find", root, "-printf", "%U:%G\n").split()) == {"0:0"}
    assert (store.dir / "secret").stat().st_uid == 7
    with directory(str(store.path)) as top:
        argv = ["cat", f"/proc/self/fd/{top}/names/plain-3.12/root/real/users"]
        assert b"Permission denied" in subprocess.run(argv, user=65534, pass_fds=[top], capture_output=True).stderr


def test_names_share_files_and_move_and_an_image_goes_only_when_it_is_free(store):
    old, new = tiny(store, "old", "old"), tiny(store, "new", "new")
    store.succeeds("pull", f"oci:{store.dir}/old", "--name", "a")
    assert "stored already" in store.succeeds("pull", f"oci:{store.dir}/old:latest", "--name", "b")
    assert "stays, as a" in store.succeeds("remove", "b")
    said = store.succeeds("pull", f"oci:{store.dir}/new", "--name", "a")
    assert f"jaild image remove {old[:19]}" in said and "jaild policy reload" in said
    assert listed(store) == {"a": new, None: old} and (store.root("a") / "file").read_text() == "new"
    with directory(Store(str(store.path)).folder(old)) as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        store.refuses("in use", "remove", old)
    store.succeeds("remove", old[:19])
    (store.dir / "policy.toml").write_text('[system]\nimage = "a"')
    store.configure('[tenants.t]\npolicy = "policy.toml"')
    store.refuses("a policy names it", "remove", "a")
    store.configure("")
    store.succeeds("remove", "a")
    assert store.contents() == []


@pytest.mark.long
def test_a_supervisor_takes_up_a_moved_name_and_holds_the_image_that_it_uses(store):
    tiny(store, "old", "old"), tiny(store, "new", "new")
    store.pull(f"oci:{store.dir}/old", "a")
    with Host('[system]\nimage = "a"', store.config) as host:
        assert "has reloaded" in store.succeeds("pull", f"oci:{store.dir}/new", "--name", "a", "--socket", host.socket)
        store.refuses("in use by a running supervisor", "remove", "a")


@pytest.mark.parametrize(
    "transport", ["docker-archive", *(pytest.param(each, marks=pytest.mark.long) for each in ("oci-archive", "dir"))]
)
def test_a_local_image_may_be_roots_alone_and_oddly_named(store, transport):
    tiny(store)
    (private := store.dir / "-my $(files)").mkdir(0o700)
    run("skopeo", "copy", f"oci:{store.dir}/tiny", f"{transport}:{private}/tools é.tar")
    run("chmod", "-R", "go=", private)
    store.succeeds("pull", f"{transport}:./{private.name}/tools é.tar", cwd=store.dir)
    assert (store.root("tools") / "file").read_text() == "one"


@pytest.mark.long
def test_a_plain_tarball_and_dockers_own_store_are_sources_too(store):
    (store.dir / "root.tar").write_bytes(layer(entry("file", b"plain")))
    store.pull(f"tarball:{store.dir}/root.tar", "plain")
    assert (store.root("plain") / "file").read_text() == "plain"
    tiny(store)
    run("skopeo", "copy", f"oci:{store.dir}/tiny", f"docker-archive:{store.dir}/saved.tar")
    (store.dir / "docker").write_text(f'#!/bin/sh\n[ "$*" = "save -- mine:1" ] && cat {store.dir}/saved.tar')
    (store.dir / "docker").chmod(0o755)
    env = os.environ | {"PATH": f"{store.dir}:/usr/bin"}
    store.succeeds("pull", "docker-daemon:mine:1", env=env)
    assert (store.root("mine-1") / "file").read_text() == "one"
    store.refuses("`docker save` failed", "pull", "docker-daemon:other:1", env=env)


@pytest.mark.long
def test_an_index_gives_this_hosts_image_and_layers_may_be_zstd(store, image_registry):
    def zstd(data):
        return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout

    tiny(store, "foreign", "foreign", architecture="s390x"), tiny(store, "own", "own", pack=("zstd", zstd))
    manifests = []
    for name in ("foreign", "own"):
        image_registry.push(store.dir / name, f"both:{name}")
        settings = json.loads(run("skopeo", "inspect", "--config", f"oci:{store.dir / name}"))
        platform = {key: settings[key] for key in ("os", "architecture")}
        manifests += [
            json.loads((store.dir / name / "index.json").read_text())["manifests"][0] | {"platform": platform}
        ]
    kind, url = "application/vnd.oci.image.index.v1+json", f"http://{image_registry.address}/v2/both/manifests/latest"
    index = json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": manifests})
    run("curl", "-f", "--noproxy", "*", "-X", "PUT", "-H", f"Content-Type: {kind}", "--data-binary", index, url)
    store.succeeds("pull", f"docker://{image_registry.address}/both")
    assert (store.root("both") / "file").read_text() == "own"


def test_the_callers_login_and_ca_are_used_and_no_password_is_kept(store):
    password, certificate = "Zq7w3Lm9Xv2", make_certificate(store.dir / "server.pem", "registry.test")
    (store.dir / "users").write_text(run("htpasswd", "-Bbn", "me", password))
    (store.dir / "hosts").write_text("127.0.0.1 registry.test\n")
    (home := store.dir / "home/.docker").mkdir(parents=True)
    tiny(store)
    tls = {"certificate": str(certificate), "key": str(certificate)}
    with serving_images(tls, auth={"htpasswd": {"realm": "tests", "path": str(store.dir / "users")}}) as registry:
        server = registry.push(store.dir / "tiny", "tiny", f"--dest-creds=me:{password}").partition("/")[0]
        server = server.replace("127.0.0.1", "registry.test")
        named = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', store.dir / "hosts"]
        env = {"PATH": f"{store.dir}:/usr/bin", "HOME": str(home.parent), "XDG_RUNTIME_DIR": str(home)}

        def pull(**variables):
            argv = [*named, *store.argv("pull", f"{server}/tiny")]
            return subprocess.run(argv, env=env | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

        assert b"certificate" in pull()
        env["SSL_CERT_FILE"] = str(certificate)
        assert b"skopeo login" in pull()
        login = base64.b64encode(f"me:{password}".encode()).decode()
        (home / "config.json").write_text(json.dumps({"auths": {server: {"auth": login}}}))
        said = pull()
        assert b"tiny is sha256:" in said
        (home / "config.json").write_text(json.dumps({"credHelpers": {server: "mine"}}))
        helper = store.dir / "docker-credential-mine"
        helper.write_text(f"""#!/bin/sh\necho '{{"Username": "me", "Secret": "{password}"}}'""")
        helper.chmod(0o755)
        assert b"stored already" in pull()
    kept = said + b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())
    assert password.encode() not in kept and login.encode() not in kept


def test_the_callers_proxy_is_used_and_its_password_is_not_printed(store):
    asked = []

    class Proxy(Files):
        def do_CONNECT(self):
            asked.append((self.path, self.headers["Proxy-Authorization"]))
            self.send_error(403)

    with serving_files(store.dir, Proxy) as port:
        env = {"PATH": "/usr/bin", "HOME": str(store.dir), "https_proxy": f"http://me:Zq7w3Lm9@127.0.0.1:{port}"}
        assert "Zq7w3Lm9" not in store.refuses("Forbidden", "pull", "registry.test/tiny", env=env)
    assert asked[0] == ("registry.test:443", f"Basic {base64.b64encode(b'me:Zq7w3Lm9').decode()}")


def test_an_image_with_dpkg_is_set_up_for_a_jail_and_another_is_left_alone(images):
    debian = images.root("debian")
    assert subprocess.run([debian / "usr/sbin/policy-rc.d"]).returncode == 101
    assert 'APT::Sandbox::User "root";' in run(shutil.which("chroot"), debian, "apt-config", "dump")
    assert not (images.root("busybox") / "etc/apt").exists()
