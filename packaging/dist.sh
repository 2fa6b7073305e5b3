#!/usr/bin/env bash
# Usage: packaging/dist.sh VERSION
# Fills dist/ with static binaries, Debian packages and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
version=${1:?usage: packaging/dist.sh VERSION}

if ! command -v dpkg-deb >/dev/null; then
	echo "dpkg-deb is not installed: install the dpkg package (apt-get, dnf or brew)" >&2
	exit 1
fi

# A Debian version starts with a number, which an untagged commit lacks.
deb_version=${version#v}
[[ $deb_version =~ ^[0-9]+\. ]] || deb_version=0.0.0+$deb_version
deb_version=${deb_version//-/+}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist

binary() { echo "dist/hashfold_${version}_$1_$2"; }

for os in linux darwin; do
	for arch in amd64 arm64; do
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath \
			-ldflags "-s -w -X main.version=$version" -o "$(binary $os $arch)" ./cmd/proxy
	done
done

# put MODE PATH copies its input into the package.
put() {
	mkdir -p "$work/$(dirname "$2")"
	cat >"$work/$2"
	chmod "$1" "$work/$2"
}

chmod 755 "$work"
native=$(binary "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)")
"$native" completion bash | put 644 usr/share/bash-completion/completions/hashfold
"$native" completion zsh | put 644 usr/share/zsh/vendor-completions/_hashfold
"$native" completion fish | put 644 usr/share/fish/vendor_completions.d/hashfold.fish
put 644 etc/hashfold/hashfold.yml <hashfold.example.yml
put 644 usr/lib/systemd/system/hashfold.service <packaging/hashfold.service
put 644 usr/share/doc/hashfold/copyright <LICENSE
put 644 DEBIAN/conffiles <packaging/debian/conffiles
for script in postinst prerm postrm; do
	put 755 DEBIAN/$script <packaging/debian/$script
done

for arch in amd64 arm64; do
	put 755 usr/bin/hashfold <"$(binary linux $arch)"
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$arch/" packaging/debian/control | put 644 DEBIAN/control
	dpkg-deb --root-owner-group -Zgzip --build "$work" "dist/hashfold_${deb_version}_$arch.deb"
done

cd dist
if command -v sha256sum >/dev/null; then
	sha256sum hashfold_* >SHA256SUMS
else
	shasum -a 256 hashfold_* >SHA256SUMS
fi
cat SHA256SUMS
