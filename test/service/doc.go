// Package service tests `service install` on Linux, in root folders of its own. Package windows does so under Wine.
package service
